"""The weights of GGUF files, repacked for our quantised kernel or left as they are for the plugin's."""
