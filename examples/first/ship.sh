echo 'int twice(int x) { return 2 * x; }' >kernel.c
stoker compile kernel.c --cache ./warm  # or run your program once, with STOKER_CACHE=./warm
stoker cache export kernels.stoker --cache ./warm >/dev/null

rm -r kernel.c warm  # production needs only the bundle
stoker compile kernel.c --cache 'bundle:kernels.stoker?fail_on_miss'
# Output:
# …kernel.c: built
# …kernel.c: found in the cache
