"""What runs inside, and beside, a Celery worker of the supervised fleet."""
