"""The project's files: their tree, the C++ lexer, and the prediction of what each one includes."""
