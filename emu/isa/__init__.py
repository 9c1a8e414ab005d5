"""The AMDGCN parser and the meaning of each instruction."""
