"""tf.image, tf.audio, and the image codecs of tf.io."""

_CODECS = """decode_and_crop_jpeg decode_bmp decode_gif decode_image decode_jpeg decode_jxl decode_png decode_webp
    encode_jpeg encode_png extract_jpeg_shape is_jpeg"""

NAMES = {
    "": {"api.image.geometry": "extract_volume_patches"},
    "audio": {"api.codecs": "decode_wav encode_wav"},
    "image": {
        "api.codecs": _CODECS,
        "api.image.augment": """random_brightness random_contrast random_crop random_flip_left_right
            random_flip_up_down random_hue random_jpeg_quality random_saturation stateless_random_brightness
            stateless_random_contrast stateless_random_crop stateless_random_flip_left_right
            stateless_random_flip_up_down stateless_random_hue stateless_random_jpeg_quality
            stateless_random_saturation""",
        "api.image.boxes": """combined_non_max_suppression draw_bounding_boxes non_max_suppression
            non_max_suppression_overlaps non_max_suppression_padded non_max_suppression_with_scores
            sample_distorted_bounding_box stateless_sample_distorted_bounding_box""",
        "api.image.colour": """adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_jpeg_quality
            adjust_saturation convert_image_dtype grayscale_to_rgb hsv_to_rgb per_image_standardization
            rgb_to_grayscale rgb_to_hsv rgb_to_yiq rgb_to_yuv yiq_to_rgb yuv_to_rgb""",
        "api.image.geometry": """ResizeMethod central_crop crop_and_resize crop_to_bounding_box extract_glimpse
            extract_patches flip_left_right flip_up_down pad_to_bounding_box resize resize_with_crop_or_pad
            resize_with_pad rot90 transpose""",
        "api.image.measures": "image_gradients psnr sobel_edges ssim ssim_multiscale total_variation",
    },
    "io": {"api.codecs": _CODECS},
}
