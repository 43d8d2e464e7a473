"""What the text backbone is made of: pretrained encoders, token arrays and hard negatives."""
