// CMake needs a source file for the shared library, and for the generator of the copy kernels.
