"""What nodes say of themselves, and how the supervisor reaches them."""
