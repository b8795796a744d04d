"""The compiler cache of Rust and Fortran, which ccache does not support. It traces what each compile reads."""
