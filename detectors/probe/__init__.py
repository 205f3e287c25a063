"""A child process for calls into a driver, which can hang beyond any way to cancel them."""
