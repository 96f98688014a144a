"""What every call passes, whatever carried it, and the services behind that."""
