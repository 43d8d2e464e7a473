"""What the text backbones are made of: pretrained encoders and token arrays."""
