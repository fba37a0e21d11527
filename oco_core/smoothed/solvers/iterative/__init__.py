"""The certified solver for the forms that have no closed form."""
