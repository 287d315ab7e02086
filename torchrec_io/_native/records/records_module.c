/* Python bindings of records.h. They check every size, then release the GIL. _records.pyi documents them. */
#include "../binding.h"
#include "records.h"

static Spans spans_of(const Py_buffer *data, const Py_buffer *starts, const Py_buffer *sizes) {
    return (Spans){data->buf, data->len, starts->buf, sizes->buf, COUNT(*starts, int64_t)};
}

static Py_ssize_t total_size(const Spans *spans) {
    Py_ssize_t total = 0;
    for (size_t i = 0; i < spans->count; i++) total += spans->sizes[i];
    return total;
}

static bool all_below(const uint8_t *values, size_t count, int limit) {
    uint8_t highest = 0;
    for (size_t i = 0; i < count; i++) highest = values[i] > highest ? values[i] : highest;
    return highest < limit;
}

static PyObject *py_checksums(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(out);
    int portable = 0;
    if (!PyArg_ParseTuple(args, "y*y*y*w*|p", &data, &starts, &sizes, &out, &portable)) return NULL;
    Spans spans = spans_of(&data, &starts, &sizes);
    REQUIRE(spans_fit(&data, &starts, &sizes) && COUNT(out, uint32_t) == spans.count);
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < spans.count; i++)
        ((uint32_t *)out.buf)[i] = (portable ? crc32c_portable : crc32c)(spans.data + spans.starts[i], spans.sizes[i]);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *py_walk_frames(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(offsets);
    int framing;
    long long max_payload;
    if (!PyArg_ParseTuple(args, "iy*Lw*", &framing, &data, &max_payload, &offsets)) return NULL;
    REQUIRE(framing >= 0 && framing <= FRAMING_CHUNKED && max_payload >= 0 && max_payload <= 1ll << 62);
    size_t count;
    uint64_t next;
    Py_BEGIN_ALLOW_THREADS
    count = walk_frames(framing, data.buf, data.len, max_payload, offsets.buf, COUNT(offsets, int64_t), &next);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("nK", (Py_ssize_t)count, (unsigned long long)next);
}

static PyObject *py_find_tfrecord_header(PyObject *self, PyObject *args) {
    BUFFER(data);
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    size_t found;
    Py_BEGIN_ALLOW_THREADS
    found = find_tfrecord_header(data.buf, data.len);
    Py_END_ALLOW_THREADS
    return PyLong_FromSize_t(found);
}

static PyObject *py_unframe(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(framings);
    BUFFER(checksums);
    BUFFER(new_starts);
    BUFFER(new_sizes);
    int verify;
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*pw*w*", &data, &starts, &sizes, &framings, &checksums, &verify, &new_starts,
                          &new_sizes))
        return NULL;
    Spans frames = spans_of(&data, &starts, &sizes);
    REQUIRE(spans_fit(&data, &starts, &sizes) && new_starts.len == starts.len && new_sizes.len == starts.len);
    REQUIRE(COUNT(framings, uint8_t) == frames.count && all_below(framings.buf, frames.count, FRAMING_CHUNKED + 1));
    REQUIRE(checksums.len == 0 || COUNT(checksums, uint32_t) == frames.count);
    size_t declined;
    Py_BEGIN_ALLOW_THREADS
    declined =
        unframe(&frames, framings.buf, checksums.len ? checksums.buf : NULL, verify, new_starts.buf, new_sizes.buf);
    Py_END_ALLOW_THREADS
    return PyLong_FromSize_t(declined);
}

static PyObject *py_frame_tfrecords(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(out);
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &data, &starts, &sizes, &out)) return NULL;
    REQUIRE(spans_fit(&data, &starts, &sizes));
    Spans payloads = spans_of(&data, &starts, &sizes);
    REQUIRE(out.len == total_size(&payloads) + 16 * (Py_ssize_t)payloads.count);
    Py_BEGIN_ALLOW_THREADS
    frame_tfrecords(&payloads, out.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *py_highway_hash(PyObject *self, PyObject *args) {
    BUFFER(data);
    int portable = 0;
    if (!PyArg_ParseTuple(args, "y*|p", &data, &portable)) return NULL;
    return PyLong_FromUnsignedLongLong((portable ? highway_hash_portable : highway_hash)(data.buf, data.len));
}

static PyObject *py_open_chunks(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(offsets);
    BUFFER(counts);
    BUFFER(decoded);
    BUFFER(of_sizes);
    BUFFER(of_values);
    int verify;
    if (!PyArg_ParseTuple(args, "w*y*y*y*y*y*pw*w*", &data, &starts, &sizes, &offsets, &counts, &decoded, &verify,
                          &of_sizes, &of_values))
        return NULL;
    Spans frames = spans_of(&data, &starts, &sizes);
    REQUIRE(spans_fit(&data, &starts, &sizes) && offsets.len == starts.len && counts.len == starts.len &&
            decoded.len == starts.len);
    REQUIRE(COUNT(of_sizes, Section) == frames.count && of_values.len == of_sizes.len);
    size_t declined;
    Py_BEGIN_ALLOW_THREADS
    declined = open_chunks(&frames, offsets.buf, counts.buf, decoded.buf, verify, of_sizes.buf, of_values.buf);
    Py_END_ALLOW_THREADS
    return PyLong_FromSize_t(declined);
}

static bool sections_fit(const Section *sections, size_t count, uint64_t size, uint64_t stored_room,
                         uint64_t decoded_room) {
    for (const Section *section = sections; section < sections + count; section++) {
        if ((uint64_t)section->start > size || (uint64_t)section->size > size - section->start) return false;
        if ((uint64_t)section->size > stored_room || (uint64_t)section->decoded > decoded_room) return false;
        stored_room -= section->size, decoded_room -= section->decoded;
    }
    return true;
}

static PyObject *py_sort_sections(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(sections);
    BUFFER(out);
    BUFFER(joined);
    BUFFER(starts);
    BUFFER(fates);
    if (!PyArg_ParseTuple(args, "y*y*w*w*w*w*", &data, &sections, &out, &joined, &starts, &fates)) return NULL;
    size_t count = COUNT(sections, Section);
    REQUIRE(COUNT(starts, int64_t) == count && COUNT(fates, uint8_t) == count);
    REQUIRE(sections_fit(sections.buf, count, data.len, joined.len, out.len));
    Joined total;
    Py_BEGIN_ALLOW_THREADS
    total = sort_sections(data.buf, sections.buf, count, out.buf, out.len, joined.buf, starts.buf, fates.buf);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("nn", (Py_ssize_t)total.stored, (Py_ssize_t)total.decoded);
}

static PyObject *py_gather(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(out);
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &data, &starts, &sizes, &out)) return NULL;
    Spans spans = spans_of(&data, &starts, &sizes);
    REQUIRE(spans_fit(&data, &starts, &sizes) && out.len == total_size(&spans));
    Py_BEGIN_ALLOW_THREADS
    uint8_t *at = out.buf;
    for (size_t i = 0; i < spans.count; at += spans.sizes[i++])
        memcpy(at, spans.data + spans.starts[i], spans.sizes[i]);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *py_pad_rows(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(filler);
    BUFFER(out);
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*", &data, &starts, &sizes, &filler, &out)) return NULL;
    Spans spans = spans_of(&data, &starts, &sizes);
    size_t width = filler.len;
    REQUIRE(spans_fit(&data, &starts, &sizes) && all_in_range(spans.sizes, spans.count, width + 1));
    REQUIRE(width && out.len % width == 0 && out.len / width == spans.count);
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < spans.count; i++) {
        uint8_t *row = (uint8_t *)out.buf + i * width;
        size_t size = spans.sizes[i];
        memcpy(row, spans.data + spans.starts[i], size);
        memcpy(row + size, filler.buf, width - size);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *py_read_ranges(PyObject *self, PyObject *args) {
    BUFFER(table);
    BUFFER(paths);
    BUFFER(spare);
    BUFFER(files);
    BUFFER(offsets);
    BUFFER(out);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(failed);
    if (!PyArg_ParseTuple(args, "w*y*w*y*y*w*y*y*w*", &table, &paths, &spare, &files, &offsets, &out, &starts, &sizes,
                          &failed))
        return NULL;
    Spans into = spans_of(&out, &starts, &sizes);
    REQUIRE(spans_fit(&out, &starts, &sizes) && files.len == starts.len && offsets.len == starts.len);
    REQUIRE(COUNT(failed, uint8_t) == into.count && COUNT(spare, int64_t) == 1);
    REQUIRE(all_in_range(files.buf, into.count, COUNT(table, PooledFile)));
    FilePool pool = {table.buf, paths.buf, spare.buf, COUNT(table, PooledFile)};
    size_t failures;
    guard_mapped_reads();
    Py_BEGIN_ALLOW_THREADS
    announce_if_cold(&pool, files.buf, offsets.buf, into.sizes, into.count);
    failures = read_ranges(&pool, files.buf, offsets.buf, &into, into.count, failed.buf);
    failures += !are_unchanged(&pool, files.buf, into.count, failed.buf);
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(failures > 0);
}

static PyObject *py_release_files(PyObject *self, PyObject *args) {
    BUFFER(table);
    BUFFER(spare);
    if (!PyArg_ParseTuple(args, "w*w*", &table, &spare)) return NULL;
    REQUIRE(COUNT(spare, int64_t) == 1);
    release_files(table.buf, COUNT(table, PooledFile), spare.buf);
    Py_RETURN_NONE;
}

/* Where a parser takes its records from. */
typedef struct {
    const Spans *payloads;
    const uint8_t *contents;
    const FilePool *pool;
    const Places *places;
    bool verify;
} Input;

static PyObject *fill_columns(const Input *input, size_t rows, PyObject *output) {
    BUFFER(counts);
    BUFFER(totals);
    PyObject *fields, *values, *step_counts;
    int no_other_keys;
    if (!PyArg_ParseTuple(output, "O!O!O!w*w*p", &PyList_Type, &fields, &PyList_Type, &values, &PyList_Type,
                          &step_counts, &counts, &totals, &no_other_keys))
        return NULL;
    Py_ssize_t count = PyList_Size(fields);
    REQUIRE(PyList_Size(values) == count && PyList_Size(step_counts) == count);
    REQUIRE(COUNT(counts, int32_t) == count * rows && COUNT(totals, int64_t) == 3 * (size_t)count);
    BUFFER_LIST(list, Column, count, 3);
    Column *columns = list.items;
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_buffer *out = &list.buffers[3 * i], *steps = out + 1, *slots = out + 2;
        BorrowedBytes key;
        int kind, sequence;
        long long width;
        unsigned long long buckets = 0, first_bucket = 0;
        int shift = 0;
        if (!PyArg_ParseTuple(PyList_GetItem(fields, i), "O&ipL|KKiy*", borrow_bytes, &key, &kind, &sequence, &width,
                              &buckets, &first_bucket, &shift, slots))
            return NULL;
        REQUIRE(shift >= 0 && shift < 64);
        PyObject *out_object = PyList_GetItem(values, i), *steps_object = PyList_GetItem(step_counts, i);
        if (out_object != Py_None && PyObject_GetBuffer(out_object, out, PyBUF_WRITABLE) < 0) return NULL;
        if (steps_object != Py_None && PyObject_GetBuffer(steps_object, steps, PyBUF_WRITABLE) < 0) return NULL;
        REQUIRE(key.size >= 8 && kind >= KIND_BYTES && kind <= KIND_INT64 && width <= INT32_MAX);
        size_t capacity = out->len / item_size(kind, buckets ? 8 : 16);
        REQUIRE(width < 0 || (!sequence && out->buf && capacity == width * rows));
        REQUIRE(input->payloads || ((kind != KIND_BYTES || buckets) && width >= 0));
        columns[i] = (Column){
            .key = (const uint8_t *)key.data,
            .key_size = key.size - 8,
            .kind = kind,
            .sequence = sequence,
            .width = width,
            .words = {buckets, first_bucket, slots->buf, COUNT(*slots, WordSlot), shift,
                      buckets ? UINT64_MAX / buckets : 0},
            .values = out->buf,
            .value_capacity = capacity,
            .step_counts = steps->buf,
            .step_capacity = COUNT(*steps, int32_t),
            .counts = (int32_t *)counts.buf + i * rows,
        };
    }
    Parser *parser = new_parser(columns, count, no_other_keys);
    if (!parser) return PyErr_NoMemory();
    bool parsed;
    Py_BEGIN_ALLOW_THREADS
    parsed = input->payloads ? parse_rows(parser, input->payloads, input->contents, NULL)
                             : read_and_parse(input->pool, input->places, input->verify, parser);
    Py_END_ALLOW_THREADS
    free(parser);
    int64_t *total = totals.buf;
    for (Column *column = columns; column < columns + count; column++)
        *total++ += column->value_total, *total++ += column->step_total, *total++ += column->missing;
    return PyBool_FromLong(parsed);
}

static PyObject *py_parse_columns(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(contents);
    PyObject *output;
    if (!PyArg_ParseTuple(args, "y*y*y*y*O!", &data, &starts, &sizes, &contents, &PyTuple_Type, &output)) return NULL;
    Spans payloads = spans_of(&data, &starts, &sizes);
    REQUIRE(spans_fit(&data, &starts, &sizes) && COUNT(contents, uint8_t) == payloads.count);
    return fill_columns(&(Input){.payloads = &payloads, .contents = contents.buf}, payloads.count, output);
}

static PyObject *py_read_columns(PyObject *self, PyObject *args) {
    BUFFER(table);
    BUFFER(paths);
    BUFFER(spare);
    BUFFER(files);
    BUFFER(offsets);
    BUFFER(sizes);
    BUFFER(checksums);
    BUFFER(framings);
    BUFFER(contents);
    BUFFER(targets);
    PyObject *output;
    Py_ssize_t all_rows;
    int verify;
    if (!PyArg_ParseTuple(args, "w*y*w*y*y*y*y*y*y*py*nO!", &table, &paths, &spare, &files, &offsets, &sizes,
                          &checksums, &framings, &contents, &verify, &targets, &all_rows, &PyTuple_Type, &output))
        return NULL;
    size_t rows = COUNT(files, int64_t);
    REQUIRE(offsets.len == files.len && sizes.len == files.len && COUNT(spare, int64_t) == 1);
    REQUIRE(COUNT(framings, uint8_t) == rows && COUNT(contents, uint8_t) == rows &&
            all_below(framings.buf, rows, FRAMING_CHUNKED + 1));
    REQUIRE(all_in_range(files.buf, rows, COUNT(table, PooledFile)) && all_in_range(sizes.buf, rows, INT32_MAX));
    REQUIRE(checksums.len == 0 || COUNT(checksums, uint32_t) == rows);
    REQUIRE(targets.len == files.len && all_rows >= 0 && all_in_range(targets.buf, rows, all_rows));
    FilePool pool = {table.buf, paths.buf, spare.buf, COUNT(table, PooledFile)};
    Places places = {files.buf,
                     offsets.buf,
                     sizes.buf,
                     targets.buf,
                     framings.buf,
                     contents.buf,
                     checksums.len ? checksums.buf : NULL,
                     rows};
    guard_mapped_reads();
    return fill_columns(&(Input){.pool = &pool, .places = &places, .verify = verify}, all_rows, output);
}

static PyObject *py_feistel(PyObject *self, PyObject *args) {
    BUFFER(values);
    BUFFER(keys);
    unsigned long long size, high, low;
    if (!PyArg_ParseTuple(args, "w*KKKy*", &values, &size, &high, &low, &keys)) return NULL;
    REQUIRE(high < 1ull << 32 && low < 1ull << 32 && size <= high * low && COUNT(keys, uint64_t) % 2 == 0);
    REQUIRE(all_in_range(values.buf, COUNT(values, int64_t), size));
    /* Taking the GIL back costs more than a short run does. */
    PyThreadState *released = COUNT(values, int64_t) > 2048 ? PyEval_SaveThread() : NULL;
    feistel(values.buf, COUNT(values, int64_t), size, high, low, keys.buf, COUNT(keys, uint64_t));
    if (released) PyEval_RestoreThread(released);
    Py_RETURN_NONE;
}

static PyObject *py_fingerprints(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(out);
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &data, &starts, &sizes, &out)) return NULL;
    Spans words = spans_of(&data, &starts, &sizes);
    REQUIRE(spans_fit(&data, &starts, &sizes) && out.len == starts.len);
    for (size_t i = 0; i < words.count; i++)
        ((uint64_t *)out.buf)[i] = fingerprint(words.data + words.starts[i], words.sizes[i]);
    Py_RETURN_NONE;
}

static bool slices_fit(const Slice *slices, size_t count, uint64_t room) {
    for (const Slice *slice = slices; slice < slices + count; slice++)
        if ((uint64_t)slice->skip > INT32_MAX || (uint64_t)slice->place > room ||
            (uint64_t)slice->take > room - slice->place)
            return false;
    return true;
}

static PyObject *py_parse_slices(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(key);
    BUFFER(slices);
    BUFFER(out);
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*w*", &data, &starts, &sizes, &key, &slices, &out)) return NULL;
    Spans payloads = spans_of(&data, &starts, &sizes);
    REQUIRE(spans_fit(&data, &starts, &sizes) && key.len >= 8 && COUNT(slices, Slice) == payloads.count);
    REQUIRE(slices_fit(slices.buf, payloads.count, COUNT(out, int64_t)));
    Column column = {.key = key.buf, .key_size = key.len - 8, .kind = KIND_INT64, .width = -1};
    Parser *parser = new_parser(&column, 1, false);
    if (!parser) return PyErr_NoMemory();
    bool parsed;
    Py_BEGIN_ALLOW_THREADS
    parsed = parse_slices(parser, &payloads, slices.buf, out.buf);
    Py_END_ALLOW_THREADS
    free(parser);
    return PyBool_FromLong(parsed);
}

static bool edges_fit(const Py_buffer *edges, size_t items) {
    const int64_t *edge = edges->buf;
    size_t count = COUNT(*edges, int64_t);
    for (size_t i = 1; i < count; i++)
        if (edge[i] < edge[i - 1]) return false;
    return count && all_in_range(edge, count, items + 1);
}

static PyObject *py_fit_rows(PyObject *self, PyObject *args) {
    BUFFER(sizes);
    BUFFER(edges);
    BUFFER(keys);
    BUFFER(rows);
    BUFFER(row_counts);
    int width;
    if (!PyArg_ParseTuple(args, "y*y*iy*w*w*", &sizes, &edges, &width, &keys, &rows, &row_counts)) return NULL;
    size_t items = COUNT(sizes, int32_t), groups = COUNT(row_counts, int64_t);
    REQUIRE(width > 0 && width < 1 << 30 && items < INT32_MAX && rows.len == sizes.len &&
            (!keys.len || keys.len == row_counts.len));
    REQUIRE(COUNT(edges, int64_t) == groups + 1 && edges_fit(&edges, items));
    bool are_short = true, fitted;
    for (size_t i = 0; i < items; i++) are_short &= ((uint32_t *)sizes.buf)[i] <= (uint32_t)width;
    REQUIRE(are_short);
    Py_BEGIN_ALLOW_THREADS
    fitted = fit_rows(sizes.buf, edges.buf, groups, width, keys.len ? keys.buf : NULL, rows.buf, row_counts.buf);
    Py_END_ALLOW_THREADS
    if (!fitted) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

static PyObject *py_number_segments(PyObject *self, PyObject *args) {
    BUFFER(lengths);
    BUFFER(edges);
    BUFFER(positions);
    BUFFER(segments);
    int width;
    if (!PyArg_ParseTuple(args, "y*y*iw*w*", &lengths, &edges, &width, &positions, &segments)) return NULL;
    size_t rows = COUNT(edges, int64_t) - 1;
    REQUIRE(width > 0 && edges_fit(&edges, COUNT(lengths, int64_t)));
    REQUIRE(COUNT(positions, int64_t) == rows * width && segments.len == positions.len);
    Py_BEGIN_ALLOW_THREADS
    number_segments(lengths.buf, edges.buf, rows, width, positions.buf, segments.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD(checksums),    METHOD(walk_frames),   METHOD(unframe),         METHOD(frame_tfrecords),
    METHOD(read_ranges),  METHOD(release_files), METHOD(parse_columns),   METHOD(feistel),
    METHOD(gather),       METHOD(pad_rows),      METHOD(read_columns),    METHOD(fingerprints),
    METHOD(parse_slices), METHOD(fit_rows),      METHOD(number_segments), METHOD(find_tfrecord_header),
    METHOD(highway_hash), METHOD(open_chunks),   METHOD(sort_sections),   {0},
};
extern PyMethodDef encode_methods[];
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_records", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__records(void) {
    highway_init();
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "CRC_CODE", crc32c_init()) < 0) Py_CLEAR(module);
    if (module && PyModule_AddFunctions(module, encode_methods) < 0) Py_CLEAR(module);
    return module;
}
