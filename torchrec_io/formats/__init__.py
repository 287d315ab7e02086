"""One module for each container. `registry` lists them."""
