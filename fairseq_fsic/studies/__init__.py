"""What users do with a trained run: evaluate, compare, report, suggest."""
