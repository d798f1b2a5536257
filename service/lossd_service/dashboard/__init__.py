"""The browser's door: pages that are drawn on the server, from what the client can ask."""
