"""What the training graph itself says for a candidate answer. No model is involved."""
