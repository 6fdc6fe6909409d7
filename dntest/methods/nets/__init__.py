"""The small TensorFlow networks that methods train for themselves. Call `start_tensorflow` before importing one."""
