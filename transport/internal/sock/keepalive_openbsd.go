package sock

// OpenBSD sets these for the whole system.
var keepAliveTimes []int
