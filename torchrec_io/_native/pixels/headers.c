/* Which libjpeg the compiler saw. It is part of _pixels, so that it can tell why _jpeg was not built. */
#include <stdio.h>

#define TEXT(token) #token
#define EXPANDED(macro) TEXT(macro)

#if __has_include(<jpeglib.h>) && __has_include(<jconfig.h>)
#include <jconfig.h>
#ifdef LIBJPEG_TURBO_VERSION
const char JPEG_HEADERS[] = "libjpeg-turbo " EXPANDED(LIBJPEG_TURBO_VERSION);
#else
const char JPEG_HEADERS[] = "IJG libjpeg";
#endif
#else
const char JPEG_HEADERS[] = "";
#endif
