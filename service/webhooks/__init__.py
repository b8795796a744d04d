"""Pushes that forges tell us of, and finished builds that we tell others of."""
