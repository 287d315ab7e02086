/* Image recipes. draw.c turns a program and a seed into steps, and render.c has the kernels carry them out.
 * Nothing here touches Python. */
#pragma once
#include <math.h>

#include "../image.h"

/* The numbers of these four are those of images/operations.py. */
typedef enum {
    /* Only in programs. */
    SEQUENCE,
    PICK,
    RESEED,
    RANDOM_RESIZED_CROP,
    CENTER_CROP,
    RANDOM_CROP,
    FIT,
    SCALE,
    ZOOM_OUT,
    IOU_CROP,
    CLAMP_BOXES,
    SANITIZE_BOXES,
    /* Geometry, of which a run is done in one pass. */
    CROP,
    RESIZE,
    FLIP,
    PAD,
    WARP,
    BLUR,
    ERASE,
    /* Adjustments, which take one amount. */
    SHARPNESS,
    SATURATION,
    HUE,
    GRAYSCALE,
    BRIGHTNESS,
    CONTRAST,
    POSTERIZE,
    SOLARIZE,
    SOLARIZE_ADD,
    INVERT,
    PERMUTE,
    AUTOCONTRAST,
    EQUALIZE,
} Kind;
typedef enum { NEAREST, BILINEAR, BICUBIC } Interpolation;
typedef enum { CONSTANT, EDGE, REFLECT, SYMMETRIC } PadMode;
typedef enum { ERASE_BYTES, ERASE_FLOATS, NOISE_BY_CHANNEL, NOISE_BY_PIXEL } EraseMode;

enum { MOST_CHANNELS = 3, STEP_VALUES = 8 };

/* An operation with its random choices made. */
typedef struct {
    Kind kind;
    int option;       /* An Interpolation, a PadMode, an EraseMode, or the axis of a flip. */
    bool like_pillow; /* Pillow and torch round differently, and treat edges differently. */
    float fill[MOST_CHANNELS];
    uint8_t mask_fill;
    union {
        double values[STEP_VALUES];
        double amount;
        struct {
            double start[2], size[2], seed;
        } box; /* CROP and ERASE. RESIZE has the size alone. */
        struct {
            double before[2], after[2];
        } pad;
        struct {
            double degrees, shift_x, shift_y, scale, shear_x, shear_y, centre_x, centre_y;
        } warp;
        struct {
            double sigma, taps[2];
        } blur;
    };
} Step;

typedef struct {
    const double *numbers;
    size_t count;
} Program;
typedef enum { DRAWN, TOO_SMALL, TOO_LARGE, NO_MEMORY, BAD_PROGRAM } Outcome;
/* Rows of left, top, right and bottom. */
typedef struct {
    float (*corners)[4];
    size_t count;
} Boxes;
typedef struct {
    Step *steps;
    size_t count, capacity;
    int64_t size[2]; /* Of the result, or of what was too small or too large. */
    Boxes boxes;     /* Where the steps have put them. */
    uint8_t *kept;   /* For each box. */
    Scratch box_memory;
} Trace;

/* draw.c */
Outcome draw_steps(Program program, const int64_t size[2], Boxes boxes, uint64_t seed, int64_t most_pixels,
                   Trace *trace);

/* follow.c */
void clamp_boxes(Boxes boxes, double height, double width);
void move_boxes(Boxes boxes, const Step *step, const int64_t size[2]);
void move_points(float (*points)[2], size_t count, const Trace *trace, const int64_t size[2]);
typedef struct {
    const uint8_t *source, *fills;
    uint8_t *out;
    size_t planes, item_bytes;
} Masks;
bool move_masks(const Masks *masks, const Trace *trace, const int64_t size[2]);

/* `random_bits` of order/permutation.py. */
INLINE uint64_t random_bits(uint64_t seed, uint64_t counter) {
    uint64_t x = seed + (counter + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* A run of geometry: cut out the box, resize it, cut out the part that is kept, then flip. */
typedef struct {
    int box_start[2], box[2], resized[2], kept_start[2], kept[2];
    bool flipped[2], is_resized, bicubic;
} Crop;

/* The image that is being worked on, as planes with no gaps, and the memory for that work. */
typedef struct {
    int channels, height, width;
    uint8_t *pixels;
    uint8_t tables[MOST_CHANNELS][256]; /* What each value stands for. Neighbouring look-ups cost one pass. */
    bool has_tables;
    bool portable; /* Use no vector code of ours, to test against. */
    Scratch planes[2], rows, copy, filters[2], spread_weights;
} Canvas;

INLINE size_t plane_size(const Canvas *canvas) { return (size_t)canvas->height * canvas->width; }

/* Planes of this size in place of the canvas's own, which stay readable until the next call. */
static inline uint8_t *next_planes(Canvas *canvas, int height, int width) {
    Scratch *unused = &canvas->planes[canvas->pixels == canvas->planes[0].data];
    canvas->height = height;
    canvas->width = width;
    return canvas->pixels = reserve(unused, canvas->channels * plane_size(canvas) + ROW_PADDING);
}

typedef enum { UINT8, FLOAT32, FLOAT16, BFLOAT16 } OutputType;
typedef struct {
    OutputType type;
    const void *values; /* For each channel, what its 256 values become. Not for UINT8. */
    void *planes;
} Output;

/* render.c. Here and below, false means that memory ran out. */
void crop_early(Trace *trace, const int size[2]);
int best_shrink(const Trace *trace, const int size[2]);
Box needed_box(const Trace *trace, const int size[2], int shrink);
bool render(Canvas *canvas, const Region *source, const int size[2], const Trace *trace, const Output *output);
void free_canvas(Canvas *canvas);

/* resize.c */
Box box_under(const Crop *crop, int shrink);
bool cut_out(Canvas *canvas, const Region *source, const Crop *crop, uint8_t *planes);

/* colour.c, warp.c and filters.c */
void apply_tables(Canvas *canvas);
bool adjust_colour(Canvas *canvas, const Step *step);
bool warp(Canvas *canvas, const Step *step);
bool pad(Canvas *canvas, const Step *step);
bool blur(Canvas *canvas, const Step *step);
bool sharpen(Canvas *canvas, const Step *step);

/* output.c */
void write_output(const Canvas *canvas, const Output *output);
void erase(const Canvas *canvas, const Step *step, const Output *output);

INLINE float clamp(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

INLINE uint8_t truncated(float value) { return (int32_t)clamp(value, 0, 255); }

/* From `base` towards `value` and beyond, as brightness, contrast, saturation and sharpness all do. */
INLINE uint8_t blend(float base, float value, float amount) { return truncated(base + amount * (value - base)); }

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))
#define HAS_AVX2() __builtin_cpu_supports("avx2")
#else
#define AVX2
#define HAS_AVX2() false
#endif

/* Defines `name` from the inline `name_body`, which is compiled twice. Both give the same pixels. */
#define WITH_VECTOR_TWIN(name)                                                                                         \
    AVX2 static bool name##_avx2(Canvas *canvas, const Step *step) { return name##_body(canvas, step); }               \
    bool name(Canvas *canvas, const Step *step) {                                                                      \
        return !canvas->portable && HAS_AVX2() ? name##_avx2(canvas, step) : name##_body(canvas, step);                \
    }
