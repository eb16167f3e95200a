"""The numerical methods. They see the samples only through passes, each of them one round trip."""
