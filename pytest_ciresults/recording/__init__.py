"""The hooks that fold pytest's reports into one record per case."""
