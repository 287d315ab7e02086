/* Operations on each pixel's colour alone. Most are look-up tables, which wait on the canvas and fold into one. */
#include "pixels.h"

void apply_tables(Canvas *canvas) {
    size_t size = plane_size(canvas);
    for (int channel = 0; channel < canvas->channels && canvas->has_tables; channel++) {
        uint8_t *restrict plane = canvas->pixels + channel * size;
        const uint8_t *restrict table = canvas->tables[channel];
        for (size_t at = 0; at < size; at++) plane[at] = table[plane[at]];
    }
    canvas->has_tables = false;
}

static void start_tables(Canvas *canvas) {
    for (int channel = 0; channel < canvas->channels && !canvas->has_tables; channel++)
        for (int value = 0; value < 256; value++) canvas->tables[channel][value] = value;
    canvas->has_tables = true;
}

static void add_table(Canvas *canvas, int channel, const uint8_t *table) {
    start_tables(canvas);
    for (int value = 0; value < 256; value++) canvas->tables[channel][value] = table[canvas->tables[channel][value]];
}

INLINE int32_t gray_of(int32_t red, int32_t green, int32_t blue, bool like_pillow) {
    if (like_pillow) return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
    return red * 0.2989f + green * 0.587f + blue * 0.114f;
}

INLINE float mean_gray(Canvas *canvas, bool like_pillow) {
    enum { RUN = 1 << 20 }; /* Its sum fits 32 bits. */
    apply_tables(canvas);
    size_t size = plane_size(canvas);
    const uint8_t *red = canvas->pixels;
    uint64_t total = 0;
    for (size_t start = 0; start < size; start += RUN) {
        size_t stop = size - start < RUN ? size : start + RUN;
        uint32_t sum = 0;
        if (canvas->channels == 1)
            for (size_t at = start; at < stop; at++) sum += red[at];
        else
            for (size_t at = start; at < stop; at++)
                sum += gray_of(red[at], red[size + at], red[2 * size + at], like_pillow);
        total += sum;
    }
    double mean = (double)total / size;
    return like_pillow ? floor(mean + 0.5) : mean;
}

INLINE void saturate(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, size_t size, float amount,
                     bool like_pillow) {
    for (size_t at = 0; at < size; at++) {
        float gray = gray_of(red[at], green[at], blue[at], like_pillow);
        red[at] = blend(gray, red[at], amount);
        green[at] = blend(gray, green[at], amount);
        blue[at] = blend(gray, blue[at], amount);
    }
}

INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE float smaller(float a, float b) { return a < b ? a : b; }

/* From 0 where the channel is the largest to 1 where it is the smallest. Hues are in sixths of a turn. */
INLINE float dimming(float hue, float channels_offset) {
    float place = hue + channels_offset;
    place -= place >= 6 ? 6.0f : 0.0f;
    return clamp(smaller(place, 4 - place), 0, 1);
}

/* Pillow keeps hue and saturation in bytes. */
INLINE void turn_hue_like_pillow(uint8_t *restrict reds, uint8_t *restrict greens, uint8_t *restrict blues, size_t size,
                                 double turns) {
    int32_t levels = clamp(turns, -1, 1) * 255.0;
    for (size_t at = 0; at < size; at++) {
        float red = reds[at], green = greens[at], blue = blues[at];
        float most = larger(larger(red, green), blue), range = most - smaller(smaller(red, green), blue);
        float along = green == most ? 2 * range + blue - red : 4 * range + red - green;
        along = red == most ? green - blue : along;
        along += along < 0 ? 6 * range : 0.0f;
        int32_t hue_level = along * 42.5f / larger(range, 1), saturation_level = range * 255 / larger(most, 1);
        float hue = ((hue_level + levels) & 255) * (6.0f / 255);
        range = most * saturation_level * (1.0f / 255);
        reds[at] = (int32_t)(most - range * dimming(hue, 5) + 0.5f);
        greens[at] = (int32_t)(most - range * dimming(hue, 3) + 0.5f);
        blues[at] = (int32_t)(most - range * dimming(hue, 1) + 0.5f);
    }
}

INLINE int16_t least_of(int16_t a, int16_t b) { return a < b ? a : b; }
INLINE int16_t most_of(int16_t a, int16_t b) { return a > b ? a : b; }

/* For a `place` of less than two turns. */
INLINE uint16_t within_turn(uint16_t place, uint16_t turn) {
    uint16_t earlier = place - turn;
    return earlier < place ? earlier : place;
}

/* The channel that is largest `sixths` before `place`. */
INLINE uint8_t channel_at(uint16_t place, int sixths, int16_t most, int16_t sixth) {
    int16_t own = within_turn(place + sixths * sixth, 6 * sixth);
    int16_t below = most_of(least_of(least_of(own, 4 * sixth - own), sixth), 0);
    return (uint16_t)(most * 16 + (most >> 4) - below) >> 4; /* torchvision scales by 255.999 and truncates. */
}

/* A sixth of a turn is counted as the pixel's range, in sixteenths of a level. That needs no division, and fits 16
 * bits. */
INLINE void turn_hue(uint8_t *restrict reds, uint8_t *restrict greens, uint8_t *restrict blues, size_t size,
                     double turns) {
    uint16_t share = (uint32_t)((turns - floor(turns)) * 65536);
    for (size_t at = 0; at < size; at++) {
        int16_t red = reds[at], green = greens[at], blue = blues[at];
        int16_t most = most_of(most_of(red, green), blue), range = most - least_of(least_of(red, green), blue);
        int16_t along = green == most ? 2 * range + blue - red : 4 * range + red - green;
        along = red == most ? 6 * range + green - blue : along;
        uint16_t sixth = 16 * range, turn = 6 * sixth, turned = (uint32_t)turn * share >> 16;
        uint16_t place = within_turn(within_turn(16 * along, turn) + turned, turn);
        reds[at] = channel_at(place, 5, most, sixth);
        greens[at] = channel_at(place, 3, most, sixth);
        blues[at] = channel_at(place, 1, most, sixth);
    }
}

INLINE void mix_channels(Canvas *canvas, const Step *step, bool like_pillow) {
    size_t size = plane_size(canvas);
    uint8_t *red = canvas->pixels, *green = red + size, *blue = green + size;
    if (step->kind == HUE && like_pillow) turn_hue_like_pillow(red, green, blue, size, step->amount);
    else if (step->kind == HUE) turn_hue(red, green, blue, size, step->amount);
    else saturate(red, green, blue, size, step->kind == GRAYSCALE ? 0 : step->amount, like_pillow);
}

/* Of the values as the waiting tables make them. */
static void count_values(Canvas *canvas, int channel, uint64_t counts[256]) {
    enum { WAYS = 4 }; /* Neighbours are often equal, and would wait for each other's increments. */
    uint64_t stored[WAYS][256] = {0};
    size_t size = plane_size(canvas), at = 0;
    const uint8_t *plane = canvas->pixels + channel * size;
    for (; at + WAYS <= size; at += WAYS)
        for (int way = 0; way < WAYS; way++) stored[way][plane[at + way]]++;
    for (; at < size; at++) stored[0][plane[at]]++;
    start_tables(canvas);
    for (int way = 0; way < WAYS; way++)
        for (int value = 0; value < 256; value++) counts[canvas->tables[channel][value]] += stored[way][value];
}

static void spread_values(Canvas *canvas, int channel, const Step *step) {
    uint64_t counts[256] = {0};
    count_values(canvas, channel, counts);
    int lowest = 0, highest = 255;
    while (!counts[lowest]) lowest++;
    while (!counts[highest]) highest--;
    uint64_t per_level = (plane_size(canvas) - counts[highest]) / 255, below = per_level / 2;
    if (step->kind == EQUALIZE ? !per_level : lowest == highest) return;
    uint8_t table[256];
    double scale = 255.0 / (highest - lowest);
    for (int value = 0; value < 256; below += counts[value++]) {
        if (step->kind == EQUALIZE) table[value] = truncated(below / per_level);
        else if (step->like_pillow) table[value] = truncated(floor(value * scale - lowest * scale));
        else table[value] = truncated((value - lowest) / ((highest - lowest) * (1.0f / 255)));
    }
    add_table(canvas, channel, table);
}

INLINE uint8_t looked_up(const Step *step, int value, float mean) {
    switch (step->kind) {
    case POSTERIZE: return value & 0xff00 >> (int)clamp(step->amount, 0, 8);
    case SOLARIZE: return value >= (step->like_pillow ? step->amount : (float)step->amount) ? 255 - value : value;
    case SOLARIZE_ADD: return value < 128 ? truncated(value + step->amount) : value;
    case INVERT: return 255 - value;
    default: return blend(mean, value, step->amount);
    }
}

/* Several times faster than looking each value up. */
INLINE void blend_all(uint8_t *values, size_t count, float base, float amount) {
    for (size_t at = 0; at < count; at++) values[at] = blend(base, values[at], amount);
}

/* The amount is one of the six orders. */
static bool permute_channels(Canvas *canvas, const Step *step) {
    int order = clamp(step->amount, 0, 5), first = order / 2, second = (first + 1 + order % 2) % 3;
    int from[] = {first, second, 3 - first - second};
    apply_tables(canvas);
    const uint8_t *source = canvas->pixels;
    size_t size = plane_size(canvas);
    if (!next_planes(canvas, canvas->height, canvas->width)) return false;
    for (int channel = 0; channel < 3; channel++)
        memcpy(canvas->pixels + channel * size, source + from[channel] * size, size);
    return true;
}

INLINE bool adjust_colour_body(Canvas *canvas, const Step *step) {
    if (step->kind == PERMUTE) return canvas->channels == 1 || permute_channels(canvas, step);
    if (step->kind == SATURATION || step->kind == HUE || step->kind == GRAYSCALE) {
        if (canvas->channels == 1) return true;
        apply_tables(canvas);
        if (step->like_pillow) mix_channels(canvas, step, true);
        else mix_channels(canvas, step, false);
    } else if (step->kind == AUTOCONTRAST || step->kind == EQUALIZE) {
        for (int channel = 0; channel < canvas->channels; channel++) spread_values(canvas, channel, step);
    } else {
        float mean = 0;
        if (step->kind == CONTRAST) mean = step->like_pillow ? mean_gray(canvas, true) : mean_gray(canvas, false);
        if ((step->kind == BRIGHTNESS || step->kind == CONTRAST) && !canvas->has_tables) {
            blend_all(canvas->pixels, canvas->channels * plane_size(canvas), mean, step->amount);
            return true;
        }
        uint8_t table[256];
        for (int value = 0; value < 256; value++) table[value] = looked_up(step, value, mean);
        for (int channel = 0; channel < canvas->channels; channel++) add_table(canvas, channel, table);
    }
    return true;
}
WITH_VECTOR_TWIN(adjust_colour)
