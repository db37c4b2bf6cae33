"""In a worker's main process: admits each message, and answers waiters."""
