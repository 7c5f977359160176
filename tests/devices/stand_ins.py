"""What the stand-ins for the vendors' programs print."""

TWO_GPUS = (
    "GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-aaa1)\nGPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-bbb2)"
)
SPLIT_GPU = """GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-aaa1)
  MIG 1g.20gb     Device  0: (UUID: MIG-c1)
  MIG 1g.20gb     Device  1: (UUID: MIG-c2)
GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-bbb2)"""
NPUS = """\tNPU ID     Chip ID     Chip Logic ID     Chip Name
\t215        0           0                 Ascend 910B3
\t215        1           1                 Ascend 910B3
\t215        2           -                 Mcu"""
AMD = """GPU: 0
    UUID: 12ff74a1
    HIP_ID: 1
    HIP_UUID: GPU-cd18
GPU: 1
    HIP_ID: 0
    HIP_UUID: GPU-ab12"""
XPUS = '{"device_list": [{"device_id": 0, "uuid": "u0"}, {"device_id": 1, "uuid": "u1"}]}'
OUTPUTS = {"nvidia-smi": TWO_GPUS, "npu-smi": NPUS, "amd-smi": AMD, "xpu-smi": XPUS}


def slurm_job(devices):
    """The variables that Slurm sets where gres.conf has no flags."""
    names = (
        "CUDA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "ZE_AFFINITY_MASK",
        "GPU_DEVICE_ORDINAL",
    )
    return {"SLURM_JOB_ID": "7", **dict.fromkeys(names, devices)}


def gpus(*names):
    return "\n".join(
        f"GPU {number}: {name} (UUID: GPU-{number}abc)" for number, name in enumerate(names)
    )
