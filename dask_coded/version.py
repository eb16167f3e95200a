"""The release. A client, its scheduler and its workers must have the same."""

VERSION = "0.2.0"
