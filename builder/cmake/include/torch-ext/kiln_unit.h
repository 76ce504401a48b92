// nvcc names a file's private symbols after its first external definition. With none, and before
// it had --frandom-seed, it takes its process id, and no two builds are the same.
int KILN_UNIT = 0;
