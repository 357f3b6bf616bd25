/* A library that defines NAME, and calls NEXT if there is one. CMakeLists.txt makes several of it. */
#ifdef NEXT
int NEXT(void);
int NAME(void) { return NEXT() + 1; }
#else
int NAME(void) { return 1; }
#endif
