"""The boosting loops, written against the array API and independent of the device."""
