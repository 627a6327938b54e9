"""Reading pickles without running them: the opcode loop, its inert results, and the tensors that they describe."""
