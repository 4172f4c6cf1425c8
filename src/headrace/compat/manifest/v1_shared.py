"""How tf.compat.v1 follows from the other tables. An alias of a name that is absent is absent."""

NAMES: dict[str, dict[str, str]] = {}

# The namespaces that version 1 shares, each with the names that it lacks or that mean something else there.
SHARED_EXCEPT = {
    "": """FIFOQueue FixedLenFeature FixedLenSequenceFeature NoGradient
        NotDifferentiable OpError PaddingFIFOQueue PriorityQueue QueueBase RandomShuffleQueue SparseFeature
        VarLenFeature Variable accumulate_n angle assert_proper_iterable assert_same_float_dtype batch_to_space
        betainc ceil check_numerics cholesky cholesky_solve cond conj constant_initializer cross cumprod
        decode_base64 decode_compressed decode_json_example dequantize deserialize_many_sparse diag diag_part
        digamma div_no_nan eig eigvals encode_base64 erf erfc expm1 fake_quant_with_min_max_args
        fake_quant_with_min_max_args_gradient fake_quant_with_min_max_vars fake_quant_with_min_max_vars_gradient
        fake_quant_with_min_max_vars_per_channel fake_quant_with_min_max_vars_per_channel_gradient fft fft2d
        fft3d floordiv floormod get_current_name_scope global_norm ifft ifft2d ifft3d igamma igammac imag
        inside_function invert_permutation is_finite is_inf is_nan is_non_decreasing is_numeric_tensor
        is_strictly_increasing lbeta lgamma lin_space log log1p log_sigmoid logical_xor matching_files
        matrix_band_part matrix_determinant matrix_diag matrix_diag_part matrix_inverse matrix_set_diag
        matrix_solve matrix_solve_ls matrix_transpose matrix_triangular_solve mod name_scope ones_initializer
        parse_single_sequence_example parse_tensor polygamma qr quantize quantized_concat random_crop
        random_gamma random_normal random_normal_initializer random_shuffle random_uniform
        random_uniform_initializer read_file real reciprocal regex_replace reverse_v2 rint rsqrt segment_max
        segment_mean segment_min segment_prod segment_sum self_adjoint_eig self_adjoint_eigvals serialize_tensor
        space_to_batch sparse_fill_empty_rows sparse_mask sparse_maximum sparse_minimum sparse_reorder
        sparse_reset_shape sparse_reshape sparse_retain sparse_slice sparse_softmax sparse_tensor_dense_matmul
        sparse_tensor_to_dense sparse_to_indicator sparse_transpose squared_difference string_join string_strip
        string_to_hash_bucket_fast string_to_hash_bucket_strong svd tensor_scatter_add tensor_scatter_sub
        tensor_scatter_update trace truncated_normal unsorted_segment_max unsorted_segment_mean
        unsorted_segment_min unsorted_segment_prod unsorted_segment_sqrt_n unsorted_segment_sum where where_v2
        while_loop write_file zeros_initializer zeta""",
    "audio": "",
    "autograph": "",
    "autograph.experimental": "",
    "bitwise": "",
    "config": "",
    "config.experimental": "enable_op_determinism",
    "config.optimizer": "",
    "config.threading": "",
    "data": "Iterator IteratorSpec",
    "data.experimental": """Counter CsvDataset DatasetStructure OptionalStructure
        RandomDataset SqlDataset Structure at choose_from_datasets load make_batched_features_dataset
        make_csv_dataset sample_from_datasets save""",
    "debugging": "is_finite is_inf is_nan is_non_decreasing is_strictly_increasing",
    "distribute": """DistributedDataset DistributedIterator DistributedValues
        InputOptions MirroredStrategy MultiWorkerMirroredStrategy OneDeviceStrategy ParameterServerStrategy
        ReplicaContext Strategy StrategyExtended TPUStrategy""",
    "dtypes": "as_string",
    "dtypes.experimental": "",
    "errors": "OperatorNotAllowedInGraphError",
    "experimental": "Optional",
    "experimental.extension_type": "",
    "graph_util": "",
    "image": """ResizeMethod extract_glimpse resize resize_image_with_crop_or_pad
        resize_with_pad sample_distorted_bounding_box stateless_random_brightness stateless_random_contrast
        stateless_random_crop stateless_random_flip_left_right stateless_random_flip_up_down
        stateless_random_hue stateless_random_jpeg_quality stateless_random_saturation
        stateless_sample_distorted_bounding_box transpose_image""",
    "io": "PaddingFIFOQueue PriorityQueue QueueBase RandomShuffleQueue",
    "io.gfile": "",
    "linalg": "banded_triangular_solve eig eigvals",
    "linalg.experimental": "",
    "lookup": "",
    "lookup.experimental": "",
    "math": "",
    "math.special": "",
    "nest": "",
    "nn": """RNNCellDeviceWrapper RNNCellDropoutWrapper RNNCellResidualWrapper
        avg_pool_v2 ctc_beam_search_decoder ctc_beam_search_decoder_v2 ctc_loss
        depthwise_conv2d_native_backprop_filter depthwise_conv2d_native_backprop_input dilation2d dropout
        erosion2d fractional_avg_pool fractional_max_pool gelu isotonic_regression log_uniform_candidate_sampler
        max_pool_v2 softmax_cross_entropy_with_logits space_to_batch uniform_candidate_sampler""",
    "nn.experimental": "",
    "quantization": "",
    "ragged": "",
    "random": "set_seed",
    "random.experimental": "",
    "saved_model": "LoadOptions load load_v2",
    "saved_model.experimental": "Fingerprint read_fingerprint save",
    "sets": "set_difference set_intersection set_size set_union",
    "signal": "",
    "sparse": "map_values matmul sampled_addmm split",
    "strings": "split",
    "summary": """SummaryWriter audio create_file_writer create_noop_writer flush
        graph histogram image record_if scalar should_record_summaries text trace_export trace_off trace_on
        write""",
    "sysconfig": "",
    "test": "assert_equal_graph_def compute_gradient",
    "test.experimental": "",
    "train": "CheckpointView Server TrackableView match_filenames_once write_graph",
    "train.experimental": "",
    "types.experimental": """AtomicFunction Callable ConcreteFunction GenericFunction
        PolymorphicFunction SupportsTracingProtocol TraceType""",
    "version": "",
    "xla.experimental": "",
}

# For each namespace of version 1, the names that it takes from other namespaces.
ALIASES = {
    "": {
        "": """NoGradient=no_gradient NotDifferentiable=no_gradient
            lin_space=linspace reverse_v2=reverse tensor_scatter_add=tensor_scatter_nd_add
            tensor_scatter_sub=tensor_scatter_nd_sub tensor_scatter_update=tensor_scatter_nd_update
            where_v2=where""",
        "compat.v1.debugging": """assert_greater_equal assert_less_equal assert_near
            assert_negative assert_non_negative assert_non_positive assert_none_equal assert_positive
            assert_rank_at_least assert_rank_in assert_scalar verify_tensor_all_finite=assert_all_finite""",
        "compat.v1.initializers": """local_variables_initializer=local_variables
            ones_initializer=ones orthogonal_initializer=orthogonal random_normal_initializer=random_normal
            random_uniform_initializer=random_uniform tables_initializer
            truncated_normal_initializer=truncated_normal uniform_unit_scaling_initializer=uniform_unit_scaling
            variables_initializer=variables variance_scaling_initializer=variance_scaling
            zeros_initializer=zeros""",
        "compat.v1.io": """decode_csv decode_raw parse_example parse_single_example
            serialize_many_sparse serialize_sparse""",
        "compat.v1.linalg": "norm",
        "compat.v1.math": "bincount confusion_matrix count_nonzero reduce_all reduce_any reduce_logsumexp",
        "compat": "dimension_at_index dimension_value",
        "compat.v1.image": "extract_image_patches",
        "compat.v1.nn": "depth_to_space space_to_batch space_to_depth",
        "compat.v1.random": "random_poisson=poisson set_random_seed",
        "compat.v1.sparse": """sparse_add=add sparse_concat=concat sparse_merge=merge
            sparse_placeholder=placeholder sparse_reduce_max=reduce_max
            sparse_reduce_max_sparse=reduce_max_sparse sparse_reduce_sum=reduce_sum
            sparse_reduce_sum_sparse=reduce_sum_sparse sparse_segment_mean=segment_mean
            sparse_segment_sqrt_n=segment_sqrt_n sparse_segment_sum=segment_sum sparse_split=split""",
        "compat.v1.strings": "reduce_join string_to_hash_bucket=to_hash_bucket string_to_number=to_number substr",
        "debugging": """assert_proper_iterable assert_same_float_dtype check_numerics
            is_numeric_tensor assert_integer assert_type""",
        "errors": "OpError",
        "sysconfig": "CXX11_ABI_FLAG CXX_VERSION MONOLITHIC_BUILD",
        "version": """COMPILER_VERSION GIT_VERSION GRAPH_DEF_VERSION GRAPH_DEF_VERSION_MIN_CONSUMER
            GRAPH_DEF_VERSION_MIN_PRODUCER VERSION""",
        "image": "random_crop",
        "io": """FixedLenFeature FixedLenSequenceFeature SparseFeature
            VarLenFeature decode_base64 decode_compressed decode_json_example deserialize_many_sparse
            encode_base64 matching_files parse_single_sequence_example parse_tensor read_file serialize_tensor
            write_file""",
        "linalg": """cholesky cholesky_solve cross diag=tensor_diag
            diag_part=tensor_diag_part global_norm matrix_band_part=band_part matrix_determinant=det
            matrix_diag=diag matrix_diag_part=diag_part matrix_inverse=inv matrix_set_diag=set_diag
            matrix_solve=solve matrix_solve_ls=lstsq matrix_transpose matrix_triangular_solve=triangular_solve
            qr self_adjoint_eig=eigh self_adjoint_eigvals=eigvalsh svd trace""",
        "math": """accumulate_n angle betainc ceil conj cumprod digamma
            div_no_nan=divide_no_nan erf erfc expm1 floordiv floormod igamma igammac imag invert_permutation
            is_finite is_inf is_nan is_non_decreasing is_strictly_increasing lbeta lgamma log log1p log_sigmoid
            logical_xor mod polygamma real reciprocal rint rsqrt segment_max segment_mean segment_min
            segment_prod segment_sum squared_difference unsorted_segment_max unsorted_segment_mean
            unsorted_segment_min unsorted_segment_prod unsorted_segment_sqrt_n unsorted_segment_sum zeta""",
        "quantization": """dequantize fake_quant_with_min_max_args
            fake_quant_with_min_max_args_gradient fake_quant_with_min_max_vars
            fake_quant_with_min_max_vars_gradient fake_quant_with_min_max_vars_per_channel
            fake_quant_with_min_max_vars_per_channel_gradient quantize quantized_concat""",
        "random": """random_gamma=gamma random_normal=normal random_shuffle=shuffle
            random_uniform=uniform truncated_normal""",
        "signal": "fft fft2d fft3d ifft ifft2d ifft3d",
        "sparse": """sparse_fill_empty_rows=fill_empty_rows sparse_mask=mask
            sparse_maximum=maximum sparse_minimum=minimum sparse_reorder=reorder sparse_reset_shape=reset_shape
            sparse_reshape=reshape sparse_retain=retain sparse_slice=slice sparse_softmax=softmax
            sparse_tensor_dense_matmul=sparse_dense_matmul sparse_tensor_to_dense=to_dense
            sparse_to_indicator=to_indicator sparse_transpose=transpose""",
        "strings": """regex_replace string_join=join string_strip=strip
            string_to_hash_bucket_fast=to_hash_bucket_fast string_to_hash_bucket_strong=to_hash_bucket_strong""",
    },
    "data.experimental": {
        "": "OptionalStructure=OptionalSpec Structure=TypeSpec",
        "data": "DatasetStructure=DatasetSpec",
    },
    "debugging": {
        "compat.v1": "assert_equal assert_greater assert_less assert_rank",
        "math": "is_finite is_inf is_nan is_non_decreasing is_strictly_increasing",
    },
    "dtypes": {
        "": "as_string",
    },
    "experimental": {
        "data.experimental": "Optional",
    },
    "gfile": {
        "io.gfile": "GFile Open=GFile",
    },
    "image": {
        "compat.v1.image": "resize_images=resize",
        "image": "resize_image_with_crop_or_pad=resize_with_crop_or_pad transpose_image=transpose",
    },
    "initializers": {
        "compat.v1": """constant=constant_initializer
            global_variables=global_variables_initializer glorot_normal=glorot_normal_initializer
            glorot_uniform=glorot_uniform_initializer""",
    },
    "linalg": {
        "linalg": "transpose=matrix_transpose",
    },
    "manip": {
        "": "reshape reverse roll scatter_nd space_to_batch_nd tile",
        "compat.v1": "batch_to_space_nd gather_nd",
    },
    "math": {
        "compat.v1": "argmax argmin",
    },
    "nn": {
        "compat.v1.math": "in_top_k log_softmax softmax",
        "compat.v1.nn": "avg_pool2d=avg_pool conv3d_backprop_filter_v2=conv3d_backprop_filter",
        "nn": """avg_pool_v2=avg_pool ctc_loss_v2=ctc_loss
            ctc_beam_search_decoder_v2=ctc_beam_search_decoder
            depthwise_conv2d_native_backprop_filter=depthwise_conv2d_backprop_filter
            depthwise_conv2d_native_backprop_input=depthwise_conv2d_backprop_input max_pool_v2=max_pool""",
        "random": "log_uniform_candidate_sampler uniform_candidate_sampler",
    },
    "python_io": {
        "compat.v1.io": "tf_record_iterator",
        "io": "TFRecordOptions TFRecordWriter",
    },
    "random": {
        "compat.v1": "get_seed multinomial",
    },
    "saved_model": {
        "saved_model": "load_v2=load maybe_saved_model_directory=contains_saved_model",
    },
    "saved_model.constants": {
        "compat.v1.saved_model": """ASSETS_DIRECTORY ASSETS_KEY DEBUG_DIRECTORY DEBUG_INFO_FILENAME_PB
            LEGACY_INIT_OP_KEY MAIN_OP_KEY SAVED_MODEL_FILENAME_PB SAVED_MODEL_FILENAME_PBTXT SAVED_MODEL_SCHEMA_VERSION
            VARIABLES_DIRECTORY VARIABLES_FILENAME""",
    },
    "saved_model.signature_constants": {
        "saved_model": """CLASSIFY_INPUTS CLASSIFY_METHOD_NAME CLASSIFY_OUTPUT_CLASSES CLASSIFY_OUTPUT_SCORES
            DEFAULT_SERVING_SIGNATURE_DEF_KEY PREDICT_INPUTS PREDICT_METHOD_NAME PREDICT_OUTPUTS REGRESS_INPUTS
            REGRESS_METHOD_NAME REGRESS_OUTPUTS""",
    },
    "saved_model.tag_constants": {
        "saved_model": "GPU SERVING TPU TRAINING",
    },
    "saved_model.experimental": {
        "saved_model": "save",
    },
    "saved_model.loader": {
        "saved_model": "maybe_saved_model_directory=contains_saved_model",
    },
    "sets": {
        "sets": """set_difference=difference set_intersection=intersection
            set_size=size set_union=union""",
    },
    "sparse": {
        "sparse": "matmul=sparse_dense_matmul",
    },
    "spectral": {
        "signal": "dct fft fft2d fft3d idct ifft ifft2d ifft3d irfft irfft2d irfft3d rfft rfft2d rfft3d",
    },
    "summary": {
        "compat.v1": "Event SessionLog Summary",
    },
    "train": {
        "compat.v1.train": "piecewise_constant_decay=piecewise_constant",
        "compat.v1.io": "match_filenames_once",
        "io": "write_graph",
    },
}

# Functions that differ only in their parameters. A bare `=` gives the default None.
OLD_PARAMETERS = {
    "argmax": "input axis= name= dimension= output_type=int64",
    "argmin": "input axis= name= dimension= output_type=int64",
    "assert_equal": "x y data= summarize= message= name=",
    "assert_greater": "x y data= summarize= message= name=",
    "assert_less": "x y data= summarize= message= name=",
    "assert_rank": "x rank data= summarize= message= name=",
    "autograph.to_code": """entity recursive=True arg_values= arg_types= indentation='\\x20\\x20'
        experimental_optional_features=""",
    "autograph.to_graph": "entity recursive=True arg_values= arg_types= experimental_optional_features=",
    "boolean_mask": "tensor mask name='boolean_mask' axis=",
    "convert_to_tensor": "value dtype= name= preferred_dtype= dtype_hint=",
    "debugging.assert_all_finite": "t= msg= name= x= message=",
    "debugging.assert_greater_equal": "x y data= summarize= message= name=",
    "debugging.assert_less_equal": "x y data= summarize= message= name=",
    "debugging.assert_near": "x y rtol= atol= data= summarize= message= name=",
    "debugging.assert_negative": "x data= summarize= message= name=",
    "debugging.assert_non_negative": "x data= summarize= message= name=",
    "debugging.assert_non_positive": "x data= summarize= message= name=",
    "debugging.assert_none_equal": "x y data= summarize= message= name=",
    "debugging.assert_positive": "x data= summarize= message= name=",
    "debugging.assert_rank_at_least": "x rank data= summarize= message= name=",
    "debugging.assert_rank_in": "x ranks data= summarize= message= name=",
    "debugging.assert_scalar": "tensor name= message=",
    "device": "device_name_or_function",
    "expand_dims": "input axis= name= dim=",
    "gather": "params indices validate_indices= name= axis= batch_dims=0",
    "gather_nd": "params indices name= batch_dims=0 bad_indices_policy=''",
    "gradients": """ys xs grad_ys= name='gradients' colocate_gradients_with_ops=False
        gate_gradients=False aggregation_method= stop_gradients= unconnected_gradients=""",
    "hessians": """ys xs name='hessians' colocate_gradients_with_ops=False
        gate_gradients=False aggregation_method=""",
    "image.crop_and_resize": """image boxes box_ind= crop_size= method='bilinear'
        extrapolation_value=0 name= box_indices=""",
    "image.draw_bounding_boxes": "images boxes name= colors=",
    "io.decode_csv": """records record_defaults field_delim=',' use_quote_delim=True name=
        na_value='' select_cols=""",
    "io.decode_raw": "input_bytes= out_type= little_endian=True name= bytes=",
    "io.parse_example": "serialized features name= example_names=",
    "io.parse_single_example": "serialized features name= example_names=",
    "io.serialize_many_sparse": "sp_input name= out_type=string",
    "io.serialize_sparse": "sp_input name= out_type=string",
    "linalg.norm": "tensor ord='euclidean' axis= keepdims= name= keep_dims=",
    "math.bincount": "arr weights= minlength= maxlength= dtype=int32",
    "math.confusion_matrix": "labels predictions num_classes= dtype=int32 name= weights=",
    "math.count_nonzero": "input_tensor= axis= keepdims= dtype=int64 name= reduction_indices= keep_dims= input=",
    "math.in_top_k": "predictions targets k name=",
    "math.log_softmax": "logits axis= name= dim=",
    "math.reduce_all": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.reduce_any": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.reduce_logsumexp": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.reduce_max": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.reduce_mean": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.reduce_min": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.reduce_prod": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.reduce_sum": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "math.softmax": "logits axis= name= dim=",
    "nn.avg_pool": "value ksize strides padding data_format='NHWC' name= input=",
    "nn.batch_norm_with_global_normalization": """t= m= v= beta= gamma= variance_epsilon= scale_after_normalization=
        name= input= mean= variance=""",
    "nn.conv1d": """value= filters= stride= padding= use_cudnn_on_gpu= data_format=
        name= input= dilations=""",
    "nn.conv2d": """input filter= strides= padding= use_cudnn_on_gpu=True
        data_format='NHWC' dilations=[1,1,1,1] name= filters=""",
    "nn.conv2d_transpose": """value= filter= output_shape= strides= padding='SAME'
        data_format='NHWC' name= input= filters= dilations=""",
    "nn.conv3d": """input filter= strides= padding= data_format='NDHWC'
        dilations=[1,1,1,1,1] name= filters=""",
    "nn.conv3d_transpose": """value filter= output_shape= strides= padding='SAME'
        data_format='NDHWC' name= input= filters= dilations=""",
    "nn.convolution": "input filter padding strides= dilation_rate= name= data_format= filters= dilations=",
    "nn.crelu": "features name= axis=-1",
    "nn.depth_to_space": "input block_size name= data_format='NHWC'",
    "nn.depthwise_conv2d": "input filter strides padding rate= name= data_format= dilations=",
    "nn.embedding_lookup": "params ids partition_strategy='mod' name= validate_indices=True max_norm=",
    "nn.embedding_lookup_sparse": """params sp_ids sp_weights partition_strategy='mod' name= combiner=
        max_norm= allow_fast_lookup=False""",
    "nn.max_pool": "value ksize strides padding data_format='NHWC' name= input=",
    "nn.max_pool_with_argmax": """input ksize strides padding data_format='NHWC' Targmax= name=
        output_dtype= include_batch_in_index=False""",
    "nn.moments": "x axes shift= name= keep_dims= keepdims=",
    "nn.nce_loss": """weights biases labels inputs num_sampled num_classes num_true=1
        sampled_values= remove_accidental_hits=False partition_strategy='mod' name='nce_loss'""",
    "nn.pool": """input window_shape pooling_type padding dilation_rate= strides=
        name= data_format= dilations=""",
    "nn.safe_embedding_lookup_sparse": """embedding_weights sparse_ids sparse_weights= combiner='mean'
        default_id= name= partition_strategy='div' max_norm= allow_fast_lookup=False""",
    "nn.sampled_softmax_loss": """weights biases labels inputs num_sampled num_classes num_true=1
        sampled_values= remove_accidental_hits=True partition_strategy='mod' name='sampled_softmax_loss' seed=""",
    "nn.separable_conv2d": """input depthwise_filter pointwise_filter strides padding rate=
        name= data_format= dilations=""",
    "nn.space_to_depth": "input block_size name= data_format='NHWC'",
    "nn.sparse_softmax_cross_entropy_with_logits": "labels= logits= name=",
    "nn.sufficient_statistics": "x axes shift= keep_dims= name= keepdims=",
    "nn.weighted_cross_entropy_with_logits": "labels= logits= pos_weight= name= targets=",
    "nn.weighted_moments": "x axes frequency_weights name= keep_dims= keepdims=",
    "ones_like": "tensor dtype= name= optimize=True",
    "pad": "tensor paddings mode='CONSTANT' name= constant_values=0",
    "random.poisson": "lam shape dtype=float32 seed= name=",
    "reduce_max": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "reduce_mean": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "reduce_min": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "reduce_prod": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "reduce_sum": "input_tensor axis= keepdims= name= reduction_indices= keep_dims=",
    "reverse_sequence": "input seq_lengths seq_axis= batch_axis= name= seq_dim= batch_dim=",
    "shape": "input name= out_type=",
    "size": "input name= out_type=",
    "sparse.add": "a b threshold= thresh=",
    "sparse.concat": "axis sp_inputs name= expand_nonconcat_dim=False concat_dim= expand_nonconcat_dims=",
    "sparse.reduce_max": "sp_input axis= keepdims= reduction_axes= keep_dims=",
    "sparse.reduce_sum": "sp_input axis= keepdims= reduction_axes= keep_dims=",
    "sparse.segment_mean": "data indices segment_ids name= num_segments= sparse_gradient=False",
    "sparse.segment_sqrt_n": "data indices segment_ids name= num_segments= sparse_gradient=False",
    "sparse.segment_sum": "data indices segment_ids name= num_segments= sparse_gradient=False",
    "squeeze": "input axis= name= squeeze_dims=",
    "strings.length": "input name= unit='BYTE'",
    "strings.reduce_join": "inputs axis= keep_dims= separator='' name= reduction_indices= keepdims=",
    "strings.substr": "input pos len name= unit='BYTE'",
    "strings.to_hash_bucket": "string_tensor= num_buckets= name= input=",
    "strings.to_number": "string_tensor= out_type=float32 name= input=",
    "transpose": "a perm= name='transpose' conjugate=False",
    "tuple": "tensors name= control_inputs=",
    "zeros_like": "tensor dtype= name= optimize=True",
}
