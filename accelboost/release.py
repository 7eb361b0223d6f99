"""The version of this release."""

VERSION = "0.7.0"
