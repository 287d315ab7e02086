/* Python bindings of pixels.h. _pixels.pyi documents them. */
#include "../binding.h"
#include "pixels.h"

static const size_t ITEM_BYTES[] = {[UINT8] = 1, [FLOAT32] = 4, [FLOAT16] = 2, [BFLOAT16] = 2};

static Program program_in(const Py_buffer *buffer) { return (Program){buffer->buf, COUNT(*buffer, double)}; }

static void release_trace(Trace *trace) { free(trace->steps), free(trace->box_memory.data); }
#define TRACE(name) __attribute__((cleanup(release_trace))) Trace name = {0}

static Boxes boxes_in(const Py_buffer *buffer) { return (Boxes){buffer->buf, COUNT(*buffer, float[4])}; }

/* The boxes of each of some images. Both buffers are empty if they have none. */
typedef struct {
    Py_buffer corners, edges;
} AllBoxes;
static void release_boxes(AllBoxes *all) { release_buffer(&all->corners), release_buffer(&all->edges); }
#define ALL_BOXES(name) __attribute__((cleanup(release_boxes))) AllBoxes name = {0}

static bool boxes_fit(const AllBoxes *all, size_t images) {
    const int64_t *edges = all->edges.buf;
    if (!all->edges.len) return true;
    bool fit =
        COUNT(all->edges, int64_t) == images + 1 && all_in_range(edges, images + 1, boxes_in(&all->corners).count + 1);
    for (size_t image = 0; fit && image < images; image++) fit = edges[image] <= edges[image + 1];
    return fit;
}

static Boxes boxes_of(const AllBoxes *all, size_t image) {
    const int64_t *edges = all->edges.buf;
    return all->edges.len ? (Boxes){boxes_in(&all->corners).corners + edges[image], edges[image + 1] - edges[image]}
                          : (Boxes){0};
}

static PyObject *py_measure(PyObject *self, PyObject *args) {
    BUFFER(program);
    BUFFER(sizes);
    BUFFER(seeds);
    BUFFER(out);
    ALL_BOXES(boxes);
    long long most_pixels;
    if (!PyArg_ParseTuple(args, "y*y*y*Lw*|y*y*", &program, &sizes, &seeds, &most_pixels, &out, &boxes.corners,
                          &boxes.edges))
        return NULL;
    REQUIRE(sizes.len == 2 * seeds.len && out.len == 4 * seeds.len && boxes_fit(&boxes, COUNT(seeds, uint64_t)));
    TRACE(trace);
    for (size_t i = 0; i < COUNT(seeds, uint64_t); i++) {
        int64_t *size = (int64_t *)sizes.buf + 2 * i, *row = (int64_t *)out.buf + 4 * i;
        Outcome outcome = draw_steps(program_in(&program), size, boxes_of(&boxes, i), ((uint64_t *)seeds.buf)[i],
                                     most_pixels, &trace);
        if (outcome == NO_MEMORY) return PyErr_NoMemory();
        REQUIRE(outcome != BAD_PROGRAM);
        row[0] = outcome;
        row[1] = trace.size[0];
        row[2] = trace.size[1];
        if (outcome == DRAWN) crop_early(&trace, (int[]){size[0], size[1]});
        row[3] = outcome == DRAWN ? best_shrink(&trace, (int[]){size[0], size[1]}) : 1;
    }
    Py_RETURN_NONE;
}

static PyObject *py_steps(PyObject *self, PyObject *args) {
    BUFFER(program);
    BUFFER(boxes);
    long long height, width;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "y*(LL)K|y*", &program, &height, &width, &seed, &boxes)) return NULL;
    TRACE(trace);
    REQUIRE(draw_steps(program_in(&program), (int64_t[]){height, width}, boxes_in(&boxes), seed, INT64_MAX, &trace) ==
            DRAWN);
    PyObject *steps = PyList_New(trace.count);
    for (size_t i = 0; steps && i < trace.count; i++) {
        const double *v = trace.steps[i].values;
        PyObject *step = Py_BuildValue("ii(dddddddd)", trace.steps[i].kind, trace.steps[i].option, v[0], v[1], v[2],
                                       v[3], v[4], v[5], v[6], v[7]);
        if (!step || PyList_SetItem(steps, i, step) < 0) Py_CLEAR(steps);
    }
    return steps;
}

static PyObject *py_follow(PyObject *self, PyObject *args) {
    BUFFER(program);
    BUFFER(boxes);
    BUFFER(moved);
    BUFFER(kept);
    BUFFER(points);
    long long height, width, most_pixels;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "y*(LL)Ky*Lw*w*w*", &program, &height, &width, &seed, &boxes, &most_pixels, &moved,
                          &kept, &points))
        return NULL;
    REQUIRE(moved.len == boxes.len && COUNT(kept, uint8_t) == boxes_in(&boxes).count);
    TRACE(trace);
    int64_t size[] = {height, width};
    Outcome outcome = draw_steps(program_in(&program), size, boxes_in(&boxes), seed, most_pixels, &trace);
    if (outcome == NO_MEMORY) return PyErr_NoMemory();
    if (outcome != DRAWN) Py_RETURN_NONE;
    if (kept.len)
        memcpy(moved.buf, trace.boxes.corners, kept.len * sizeof(float[4])), memcpy(kept.buf, trace.kept, kept.len);
    move_points(points.buf, COUNT(points, float[2]), &trace, size);
    return Py_BuildValue("LL", (long long)trace.size[0], (long long)trace.size[1]);
}

static PyObject *py_follow_masks(PyObject *self, PyObject *args) {
    BUFFER(program);
    BUFFER(boxes);
    BUFFER(source);
    BUFFER(fills);
    BUFFER(out);
    long long height, width;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "y*(LL)Ky*y*y*w*", &program, &height, &width, &seed, &boxes, &source, &fills, &out))
        return NULL;
    TRACE(trace);
    int64_t size[] = {height, width};
    REQUIRE(fills.len >= 256 &&
            draw_steps(program_in(&program), size, boxes_in(&boxes), seed, INT64_MAX, &trace) == DRAWN);
    Masks masks = {source.buf, fills.buf, out.buf, .item_bytes = fills.len / 256};
    masks.planes = source.len / masks.item_bytes / (height * width);
    REQUIRE((size_t)out.len == masks.planes * masks.item_bytes * trace.size[0] * trace.size[1]);
    bool moved;
    Py_BEGIN_ALLOW_THREADS
    moved = move_masks(&masks, &trace, size);
    Py_END_ALLOW_THREADS
    if (!moved) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

/* One view of every image of a call. */
typedef struct {
    Program program;
    Output output;
    const Py_buffer *planes;
    Trace trace;
} View;

typedef struct {
    Canvas canvas;
    View *views;
    size_t view_count;
    const JpegFunctions *jpeg;
    JpegDecoder *decoder;
    const AllBoxes *boxes;
} Work;

static void release_work(Work *work) {
    if (work->decoder) work->jpeg->destroy(work->decoder);
    for (size_t i = 0; i < work->view_count; i++) release_trace(&work->views[i].trace);
    free_canvas(&work->canvas);
}

/* `list` has room for each view, and for its program, its values and `count` outputs. */
static bool read_views(Work *work, PyObject *views, size_t count, BufferList *list) {
    work->views = list->items;
    work->view_count = PyList_Size(views);
    for (size_t i = 0; i < work->view_count; i++) {
        Py_buffer *buffers = list->buffers + i * (count + 2);
        PyObject *outputs;
        int type;
        if (!PyArg_ParseTuple(PyList_GetItem(views, i), "y*iy*O!", &buffers[0], &type, &buffers[1], &PyList_Type,
                              &outputs))
            return false;
        bool is_known = type >= UINT8 && type <= BFLOAT16;
        size_t value_bytes = is_known && type != UINT8 ? 256 * work->canvas.channels * ITEM_BYTES[type] : 0;
        if (!is_known || (size_t)buffers[1].len != value_bytes || (size_t)PyList_Size(outputs) != count) {
            PyErr_SetString(PyExc_ValueError, "a view's type, values or outputs do not fit");
            return false;
        }
        for (size_t image = 0; image < count; image++)
            if (PyObject_GetBuffer(PyList_GetItem(outputs, image), &buffers[2 + image], PyBUF_WRITABLE) < 0)
                return false;
        work->views[i] = (View){program_in(&buffers[0]), {type, buffers[1].buf, NULL}, buffers + 2, {0}};
    }
    return true;
}

/* Returns the most that the image may be shrunk, or 0 if a view does not fit its output. */
static int draw_views(Work *work, size_t image, const int64_t size[2], uint64_t seed) {
    int shrink = INT32_MAX;
    for (View *view = work->views; view < work->views + work->view_count; view++) {
        if (draw_steps(view->program, size, boxes_of(work->boxes, image), seed, INT64_MAX, &view->trace) != DRAWN)
            return 0;
        crop_early(&view->trace, (int[]){size[0], size[1]});
        size_t bytes =
            view->trace.size[0] * view->trace.size[1] * work->canvas.channels * ITEM_BYTES[view->output.type];
        if (bytes != (size_t)view->planes[image].len) return 0;
        view->output.planes = view->planes[image].buf;
        int own = best_shrink(&view->trace, (int[]){size[0], size[1]});
        shrink = own < shrink ? own : shrink;
    }
    return shrink;
}

static Box box_of_all_views(const Work *work, const int size[2], int shrink) {
    Box all = needed_box(&work->views[0].trace, size, shrink);
    for (size_t i = 1; i < work->view_count; i++) {
        Box box = needed_box(&work->views[i].trace, size, shrink);
        for (int axis = 0; axis < 2; axis++) {
            if (box.start[axis] < all.start[axis]) all.start[axis] = box.start[axis];
            if (box.stop[axis] > all.stop[axis]) all.stop[axis] = box.stop[axis];
        }
    }
    return all;
}

static bool render_views(Work *work, const Region *source, const int size[2]) {
    for (View *view = work->views; view < work->views + work->view_count; view++)
        if (!render(&work->canvas, source, size, &view->trace, &view->output)) return false;
    return true;
}

static bool render_jpeg(Work *work, size_t image, const uint8_t *data, size_t bytes, const int64_t size[2],
                        uint64_t seed) {
    int shrink = draw_views(work, image, size, seed);
    Jpeg file = {data, bytes, {size[0], size[1]}};
    Region region;
    return shrink &&
           work->jpeg->decode(work->decoder, &file, box_of_all_views(work, file.stated_size, shrink), shrink,
                              &region) &&
           render_views(work, &region, file.stated_size);
}

static PyObject *py_render_jpegs(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(lengths);
    BUFFER(sizes);
    BUFFER(seeds);
    BUFFER(flags);
    ALL_BOXES(boxes);
    PyObject *decoder, *views;
    int portable = 0;
    if (!PyArg_ParseTuple(args, "Oy*y*y*y*y*O!w*|py*y*", &decoder, &data, &starts, &lengths, &sizes, &seeds,
                          &PyList_Type, &views, &flags, &portable, &boxes.corners, &boxes.edges))
        return NULL;
    size_t count = COUNT(starts, int64_t);
    REQUIRE(spans_fit(&data, &starts, &lengths) && sizes.len == 2 * starts.len && seeds.len == starts.len);
    REQUIRE(COUNT(flags, uint8_t) == count && PyList_Size(views) > 0 && boxes_fit(&boxes, count));
    BUFFER_LIST(list, View, (size_t)PyList_Size(views), count + 2);
    __attribute__((cleanup(release_work))) Work work = {.canvas = {.channels = 3, .portable = portable},
                                                        .boxes = &boxes};
    if (!(work.jpeg = PyCapsule_GetPointer(decoder, JPEG_CAPSULE)) || !read_views(&work, views, count, &list))
        return NULL;
    if (!(work.decoder = work.jpeg->create(portable))) return PyErr_NoMemory();
    const int64_t *start = starts.buf, *length = lengths.buf;
    uint8_t *wanted = flags.buf;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++)
        wanted[i] = wanted[i] && render_jpeg(&work, i, (uint8_t *)data.buf + start[i], length[i],
                                             (int64_t *)sizes.buf + 2 * i, ((uint64_t *)seeds.buf)[i]);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static bool render_array(Work *work, const Py_buffer *array, size_t image, const int64_t size[2], int shrink,
                         uint64_t seed) {
    const uint8_t *first = (uint8_t *)array->buf + (ptrdiff_t)image * array->strides[0];
    Region region = {first, {0, 0}, shrink, array->strides[2], array->strides[3], array->strides[1], false};
    return draw_views(work, image, size, seed) >= shrink && render_views(work, &region, (int[]){size[0], size[1]});
}

static PyObject *py_render_arrays(PyObject *self, PyObject *args) {
    BUFFER(array);
    BUFFER(seeds);
    ALL_BOXES(boxes);
    PyObject *images, *views;
    long long height, width;
    int shrink, portable = 0;
    if (!PyArg_ParseTuple(args, "O(LL)iy*O!|py*y*", &images, &height, &width, &shrink, &seeds, &PyList_Type, &views,
                          &portable, &boxes.corners, &boxes.edges) ||
        PyObject_GetBuffer(images, &array, PyBUF_STRIDES) < 0)
        return NULL;
    size_t count = COUNT(seeds, uint64_t);
    REQUIRE(array.ndim == 4 && array.itemsize == 1 && (size_t)array.shape[0] == count && PyList_Size(views) > 0);
    REQUIRE((array.shape[1] == 1 || array.shape[1] == 3) && shrink > 0 && height > 0 && width > 0 &&
            boxes_fit(&boxes, count));
    REQUIRE(array.shape[2] == (height - 1) / shrink + 1 && array.shape[3] == (width - 1) / shrink + 1);
    BUFFER_LIST(list, View, (size_t)PyList_Size(views), count + 2);
    __attribute__((cleanup(release_work))) Work work = {.canvas = {.channels = array.shape[1], .portable = portable},
                                                        .boxes = &boxes};
    if (!read_views(&work, views, count, &list)) return NULL;
    bool rendered = true;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; rendered && i < count; i++)
        rendered = render_array(&work, &array, i, (int64_t[]){height, width}, shrink, ((uint64_t *)seeds.buf)[i]);
    Py_END_ALLOW_THREADS
    if (!rendered) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD(measure),       METHOD(steps), METHOD(follow), METHOD(follow_masks), METHOD(render_jpegs),
    METHOD(render_arrays), {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_pixels", .m_size = -1, .m_methods = methods};

extern const char JPEG_HEADERS[];

PyMODINIT_FUNC PyInit__pixels(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "VECTOR_CODE", HAS_AVX2() ? "avx2" : "portable") < 0)
        Py_CLEAR(module);
    if (module && PyModule_AddStringConstant(module, "JPEG_HEADERS", JPEG_HEADERS) < 0) Py_CLEAR(module);
    return module;
}
