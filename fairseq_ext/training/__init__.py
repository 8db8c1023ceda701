"""What distillation trains with: the loss, live teachers, and datasets of stored pairs."""
