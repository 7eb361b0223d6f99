"""Model export to other libraries' formats. A model that a format cannot express raises."""
