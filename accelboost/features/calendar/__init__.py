"""Calendar components of dates, such as the weekday."""
