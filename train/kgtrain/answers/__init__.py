"""What a trained run is asked: metrics, predictions, scores and vectors."""
