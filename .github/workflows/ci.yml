name: ci

on:
  push:
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  ci:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          # The last one is the default.
          python-version: |
            3.9
            3.15
            3.13
      - run: .ci/run

  # Shows a change in one of the private parts in compat/table.py before our users meet it.
  pre-releases:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install -e ".[test]"
      - run: pip install --upgrade --pre pytest pytest-xdist execnet
      - run: pytest -n 4

  # Every push runs only the quick tests on these versions.
  oldest-versions:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.9"
      - run: pip install -e ".[test]" pytest==8.2.0 pytest-xdist==3.6.1
      - run: pytest -n 4

  # Compares our evaluation of watchpoints with MindSpore's own debugger.
  real-debugger:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          # The newest that MindSpore 2.0.0 supports.
          python-version: "3.9"
      # MindSpore 2.0.0 cannot be imported beside Pillow 10 or later.
      - run: pip install -e ".[test]" mindspore==2.0.0 "pillow<10"
      - run: pytest tests/watchpoints/evaluate/test_real_debugger.py
        env:
          # Without MindSpore's debugger the tests then fail, where they would otherwise skip.
          REQUIRE_MINDSPORE: "1"

  # MindSpore takes 2.5 GB, which is too much for every push.
  mindspore-cells:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Some of MindSpore's operators fail beside NumPy 2.
      - run: pip install -e ".[test]" mindspore==2.10.0 "numpy<2"
      # The tests would skip without it.
      - run: python -c "import mindspore"
      - run: pytest tests/watchpoints/model/test_mindspore_cell.py
