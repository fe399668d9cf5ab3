// A library to load and unload.
void plugin_function(void) {}
