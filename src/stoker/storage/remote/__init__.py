"""Files behind URLs: retried, of one version each, and kept on the local disk where that is asked for."""
