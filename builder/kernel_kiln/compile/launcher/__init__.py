"""The process that the build tool starts for each source, in place of the compiler."""
