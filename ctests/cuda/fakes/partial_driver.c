/* A driver that starts, but has almost none of its entry points. */

int cuInit(unsigned flags) { return flags != 0; }

int cuDriverGetVersion(int *version) {
  *version = 8000;
  return 0;
}
