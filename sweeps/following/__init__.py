"""Those who follow a running sweep from outside its loop: callbacks, trackers, and the page."""
