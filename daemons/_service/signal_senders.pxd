# Cython's own declaration of `sa_handler` would need the GIL.
ctypedef void (*Handler)(int) noexcept nogil
