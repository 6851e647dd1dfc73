/* A fit's predictions as the output tensors of the Open Inference Protocol. */
#ifndef BNND_SERVER_API_KSERVE_OUTPUTS_H
#define BNND_SERVER_API_KSERVE_OUTPUTS_H

#include "server/api/fit_query.h"
#include "server/http/tensors.h"

typedef struct {
    output_tensor *items;
    int count;
} output_list;

/* Lists the outputs of the query's answer, or only their forms if it has none yet. */
bnnd_status list_outputs(const fit_query *query, memory_arena *arena, output_list *out,
                         bnnd_error *err);

/* Makes each output one column of a data frame: a matrix gives one for each class, and the list of
 * classes is left out. */
bnnd_status split_into_columns(output_list *list, memory_arena *arena, bnnd_error *err);

tensor_type type_of_levels(const bnnd_levels *levels);

#endif
