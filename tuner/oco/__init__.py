"""The one bridge to oco_core: traces and study files in, objectives and verdicts out."""
