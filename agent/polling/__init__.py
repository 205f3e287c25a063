"""The polled sources: when each is asked, and how its reading becomes a sweep."""
