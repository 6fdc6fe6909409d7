"""Adversarial attacks, which follow the model's gradient and give one case for each source."""
