cpdef double boottime() noexcept
