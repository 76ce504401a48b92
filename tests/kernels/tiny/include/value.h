#define VALUE "one"
