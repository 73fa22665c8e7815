"""What the card, the gallery and the sidebar show, and the requests that they make."""
