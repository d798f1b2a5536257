"""Each page is a function of a client and a request. It runs on a thread, and cannot write."""
